"""How alike two pictures are. Pure array code that imports little, because worker processes load it."""

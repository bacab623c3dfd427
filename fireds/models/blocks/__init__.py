"""The layers that the papers add to stock networks. `Conv` is Ultralytics' convolution, batch norm and SiLU."""

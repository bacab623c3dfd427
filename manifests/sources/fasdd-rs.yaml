name: FASDD_RS_RGB
file_stem: (bothFireAndSmoke|fire|smoke|neitherFireNorSmoke)_(RS|RS_RGB)_?\d+
classes: [fire, smoke]
published:
  images: 2223
  fire boxes: 3549
  smoke boxes: 2770
licence: CC BY-SA 4.0 (as reported)
citation: >-
  Wang, Yue, Jiang, Yu, Tuo and Li (2024). An open flame and smoke detection dataset for deep learning in remote
  sensing based fire detection. Geo-spatial Information Science. https://doi.org/10.1080/10095020.2024.2347922

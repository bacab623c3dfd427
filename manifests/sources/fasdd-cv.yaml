name: FASDD_CV
file_stem: (bothFireAndSmoke|fire|smoke|neitherFireNorSmoke)_CV\d+
classes: [fire, smoke]
published:
  images: 95314
  fire boxes: 73297
  smoke boxes: 53080
licence: CC BY-SA 4.0 (as reported)
citation: >-
  Wang, Yue, Jiang, Yu, Tuo and Li (2024). An open flame and smoke detection dataset for deep learning in remote
  sensing based fire detection. Geo-spatial Information Science. https://doi.org/10.1080/10095020.2024.2347922

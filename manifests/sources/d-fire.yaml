name: D-Fire
file_stem: (AoF|PublicDataset|WEB)\d+
classes: [smoke, fire]
published:
  images: 21527
  fire only: 1164
  smoke only: 5867
  both: 4658
  neither: 9838
  fire boxes: 14692
  smoke boxes: 11865
# The published counts include 18 boxes that have no area.
without_area:
  fire boxes: 7
  smoke boxes: 11
licence: CC0 1.0
citation: >-
  Venâncio, Lisboa and Barbosa (2022). An automatic fire detection system based on deep convolutional neural networks
  for low-power, resource-constrained devices. Neural Computing and Applications.
  https://doi.org/10.1007/s00521-022-07467-z

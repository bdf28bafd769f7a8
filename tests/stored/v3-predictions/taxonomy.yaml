classes:
  flat: [road, pavement]
  vehicle: [car, bus]
  sky: []
labels:
  0: road
  1: car
  2: sky
  3: pavement
  4: bus
  5: flat
  6: vehicle
  7: ignore
  255: ignore

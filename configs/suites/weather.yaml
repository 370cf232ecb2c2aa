description: University-1652 under the ten weather conditions, by models that trained under them.
runs:
  - method: [lpn, sample4geo, dac]
    dataset: university1652
    perturb:
      - "weather:normal"
      - "weather:fog"
      - "weather:rain"
      - "weather:snow"
      - "weather:fog+rain"
      - "weather:fog+snow"
      - "weather:rain+snow"
      - "weather:dark"
      - "weather:over-exposure"
      - "weather:wind"
    set: {weather: true}

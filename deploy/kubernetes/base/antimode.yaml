name: assistant
rubric:
  helpful: {type: provided}

- id: rlckpt-check
  name: rlckpt check
  description: Fail unless every stored RLlib checkpoint is fit for the target Ray.
  entry: rlckpt check
  language: python
  pass_filenames: false
  always_run: true

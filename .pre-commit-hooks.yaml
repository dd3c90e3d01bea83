- id: rlckpt-check
  name: rlckpt check
  description: Fail unless every stored RLlib checkpoint is fit for the target Ray.
  entry: rlckpt check
  language: python
  pass_filenames: false
  always_run: true
- id: rlckpt-port
  name: rlckpt port
  description: Rewrite your RLlib code for the target Ray.
  entry: rlckpt port --write
  language: python
  pass_filenames: false
  types_or: [python, jupyter]

- id: opdef-validate
  name: opdef validate
  description: Check that OpDef files put every item of their schemas in def or extra.
  entry: opdef validate
  language: python
  # Near misses such as .pdtxt and .PBTXT are passed too, so that they are reported.
  files: (?i)\.(p[bd]te?xt|pbtx|pbtxt\.txt)$
  require_serial: true

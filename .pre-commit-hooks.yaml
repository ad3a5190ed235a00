- id: opdef-validate
  name: opdef validate
  description: Check OpDef files against their schemas, and Paddle's passes against the OpDef files.
  entry: opdef validate --changed
  language: python
  # OpDef files and near misses such as .pdtxt, Paddle's op YAML, snapshots, baselines, facts, settings, and
  # C++ that may hold a pass. --changed then drops those that turn out to be unrelated.
  files: (?i)(\.(p[bd]te?xt|pbtx|pbtxt\.txt|cc|cpp|cxx|cuh?|hh?|hpp|hxx|in[cl]|json)|(ops|ops_exclude|op_compat|op_version)\.yaml|(facts|pyproject)\.toml)$
  require_serial: true

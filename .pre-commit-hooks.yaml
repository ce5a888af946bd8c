- id: dcfg-check
  name: dcfg check
  description: Lint Darknet cfgs.
  entry: dcfg check --only-darknet
  language: python
  files: (?i)\.cfg$
  require_serial: true

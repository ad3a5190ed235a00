"""Data only: an OpDef file for each op, schema snapshots, and facts that schemas leave out."""

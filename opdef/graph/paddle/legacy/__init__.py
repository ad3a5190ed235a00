"""The `.pdmodel` format: a protobuf program over variables that ops may overwrite."""

"""All compiled code: arrays in, arrays out, and no validation."""

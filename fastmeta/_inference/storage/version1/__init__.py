"""Reading format version 1. This code is frozen: corrections to the method go elsewhere."""

"""Reading format version 2. This code is frozen: corrections to the method go elsewhere."""

"""What the primitives run on: the choice of route, the launcher, scratch memory and plans."""

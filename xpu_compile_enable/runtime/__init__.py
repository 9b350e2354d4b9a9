"""What the primitives run on: the choice of route, the kernel launcher, and scratch memory."""

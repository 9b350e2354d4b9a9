"""Changes to the Python code of torch, torchvision and detectron2, one to a file.

These files load inside `import torch`, and before it. So none imports torch at its top level.
"""

"""The official harness's helper modules.

This folder is on the path of the top package, so they are imported by their official names, such
as `algorithmic_efficiency.pytorch_utils`.
"""

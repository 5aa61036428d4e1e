"""Drives a real control plane, Helm and belay. conftest.py turns these classes into fixtures."""

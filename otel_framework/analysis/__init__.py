"""Findings and figures about a stored run. It knows nothing of a live job."""

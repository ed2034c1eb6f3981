"""What is wrong with a job. The same detectors run inside the job and over a stored run."""

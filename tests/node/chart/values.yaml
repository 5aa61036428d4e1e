# What the pre-delete Job runs.
script: "true"

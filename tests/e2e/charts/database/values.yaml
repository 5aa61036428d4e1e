# What makes the password's Secret:
#   lookup       the manifest, which keeps the password of a live Secret
#   hookSecret   a pre-install hook, with a new password each time that it runs
#   hookJob      a pre-install Job, likewise; no manifest names the Secret
password: lookup

# With Delete, uninstalling deletes the claim.
whenDeleted: Retain

message: hello

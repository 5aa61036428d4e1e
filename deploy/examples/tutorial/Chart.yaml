apiVersion: v2
name: tutorial
description: Stands in for a database in belay's tutorial. It has a disk and a generated password.
version: 1.0.0

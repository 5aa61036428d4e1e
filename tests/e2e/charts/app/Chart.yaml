apiVersion: v2
name: app
version: 1.0.0
description: Whatever a test needs a release to hold, switched on by values

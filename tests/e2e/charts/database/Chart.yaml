apiVersion: v2
name: database
description: PostgreSQL in a StatefulSet, with a random password
version: 1.0.0

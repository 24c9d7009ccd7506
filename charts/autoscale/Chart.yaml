apiVersion: v2
name: autoscale
description: Grows elastic training jobs into idle capacity, and shrinks them when something else needs the room
type: application
version: 0.2.0
appVersion: 0.2.0

"""The list of all actions."""

from pointmend_app.panels.actions import annotate, edit, file, model, scan, scene, view

ACTIONS = [action for menu in (file, edit, scan, view, model, scene, annotate) for action in menu.ACTIONS]

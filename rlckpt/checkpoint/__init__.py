"""Layouts, discovery, configs and staged writing."""

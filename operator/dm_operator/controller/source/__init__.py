"""Reconciles a DMSource, which has only a status to keep."""

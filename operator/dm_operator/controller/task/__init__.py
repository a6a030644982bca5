"""Reconciles a DMTask: the update protocol, its checks, its status and its deletion."""

"""Runs what customers write, filters and templates, so that it costs other tenants neither time nor memory."""

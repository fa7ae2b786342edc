"""Bytes off a response, and the request before it.

Only this package touches private attributes of requests, urllib3 and http.client.
"""

"""visenc"""

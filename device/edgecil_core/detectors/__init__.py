"""A detector for each taught sound: is it there now, whatever else is going on?"""

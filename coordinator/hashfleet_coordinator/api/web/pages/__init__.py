"""The routes of the pages. Every router but that of `sign_in` is closed to those who have not signed in."""

version: v2
lint:
  use: [STANDARD]
  # The folder is named for the Python package, so that generated imports resolve.
  except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  use: [FILE]

version: v2
lint:
  use: [STANDARD]
  # The folder is named for the Python package, so that generated imports resolve.
  except: [PACKAGE_DIRECTORY_MATCH]
  # Every kind of task is followed through the same stream of reports.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE: [hashfleet_proto/v1/tasks.proto]
    RPC_RESPONSE_STANDARD_NAME: [hashfleet_proto/v1/tasks.proto]
breaking:
  use: [FILE]

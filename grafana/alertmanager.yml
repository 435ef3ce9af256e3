route:
  receiver: webhook
  # One message for each kind of trouble, however many devices have it.
  group_by: [alertname]
  group_wait: 30s
  repeat_interval: 12h

receivers:
  - name: webhook
    webhook_configs:
      # Put your own receiver's address here.
      - url: http://127.0.0.1:5001/
        send_resolved: true

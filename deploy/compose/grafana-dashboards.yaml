apiVersion: 1
providers:
  - name: zipper
    type: file
    options:
      path: /etc/grafana/dashboards

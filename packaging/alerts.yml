# Example Prometheus rules for layover. They expect a scrape job named "layover".
# An outage alone is what layover is for, so these fire on what an outage puts at risk.
groups:
  - name: layover
    rules:
      - alert: LayoverDown
        # Leave this out if Prometheus scrapes over the link that comes and goes.
        expr: up{job="layover"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: layover does not answer, so devices may have nowhere to publish.

      - alert: LayoverStoreFailing
        expr: layover_store_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The disk is failing, and messages are not being acknowledged.

      - alert: LayoverRefusingMessages
        expr: increase(layover_refused_messages_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Messages for {{ $labels.upstream }} were refused. See queue-full in the runbook."

      - alert: LayoverDroppingMessages
        expr: increase(layover_dropped_messages_total{reason=~"expired|overflow"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Messages for {{ $labels.upstream }} were dropped: {{ $labels.reason }}."

      - alert: LayoverFullWithinADay
        expr: predict_linear(layover_queue_used_bytes[1h], 86400) > layover_queue_share_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the queue for {{ $labels.upstream }} is full within a day."

      - alert: LayoverBacklogOld
        # Set this to the longest outage that the site expects.
        expr: layover_oldest_message_age_seconds > 6 * 3600 unless layover_upstream_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages for {{ $labels.upstream }} have waited over six hours."

      - alert: LayoverProblem
        # Every named problem but a plain outage, and those that have a rule of their own.
        expr: layover_problems{code!~"upstream-unreachable|store-failing|store-hung|queue-full|messages-dropped|site-silent"} > 0
        for: 15m
        labels:
          severity: "{{ $labels.level }}"
        annotations:
          summary: "layover reports {{ $labels.code }}. 'layover status' gives the next step."

      # These are for an office, and need no scrape of its sites.
      - alert: LayoverSiteSilent
        expr: layover_site_silent == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} has been away for much longer than is usual for it."

      - alert: LayoverSiteProblem
        # A full office has its own alert, and one link of several may be down by design.
        expr: layover_site_problems{code!~"upstream-unreachable|office-full|office-not-taking"} > 0
        for: 15m
        labels:
          severity: "{{ $labels.level }}"
        annotations:
          summary: "{{ $labels.site }} reports {{ $labels.code }}. 'layover sites {{ $labels.site }}' gives the next step."

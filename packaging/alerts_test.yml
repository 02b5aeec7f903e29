# promtool test rules packaging/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a short outage, a pause and an operator's purge wake nobody
    interval: 1m
    input_series:
      - {series: 'up{job="layover"}', values: 1x120}
      - {series: 'layover_store_healthy', values: 1x120}
      - {series: 'layover_problems{code="upstream-unreachable",level="warning",upstream="cloud"}', values: 1x120}
      - {series: 'layover_oldest_message_age_seconds{upstream="cloud"}', values: 0+60x120}
      - {series: 'layover_queue_used_bytes{upstream="cloud"}', values: 0+1000x120}
      - {series: 'layover_queue_share_bytes{upstream="cloud"}', values: 1000000000x120}
      - {series: 'layover_dropped_messages_total{upstream="cloud",reason="purged"}', values: 0+5x120}
      - {series: 'layover_refused_messages_total{upstream="cloud"}', values: 7x120}
      - {series: 'layover_oldest_message_age_seconds{upstream="archive"}', values: 90000+60x120}
      - {series: 'layover_upstream_paused{upstream="archive"}', values: 1x120}
      - {series: 'layover_site_silent{site="boat"}', values: 0x120}
      - {series: 'layover_site_problems{site="boat",code="upstream-unreachable",level="warning"}', values: 1x120}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2h, exp_samples: []}

  - name: each kind of trouble fires its rule
    interval: 1m
    input_series:
      - {series: 'up{job="layover"}', values: 0x120}
      - {series: 'layover_store_healthy', values: 0x120}
      - {series: 'layover_problems{code="store-damaged",level="critical"}', values: 1x120}
      - {series: 'layover_oldest_message_age_seconds{upstream="cloud"}', values: 20000+60x120}
      - {series: 'layover_upstream_paused{upstream="cloud"}', values: 0x120}
      - {series: 'layover_queue_used_bytes{upstream="cloud"}', values: 0+1000000x120}
      - {series: 'layover_queue_share_bytes{upstream="cloud"}', values: 1000000000x120}
      - {series: 'layover_dropped_messages_total{upstream="cloud",reason="expired"}', values: 0+5x120}
      - {series: 'layover_refused_messages_total{upstream="cloud"}', values: 0+1x120}
      - {series: 'layover_site_silent{site="boat"}', values: 1x120}
      - {series: 'layover_site_problems{site="barge",code="queue-full",level="critical"}', values: 1x120}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="LayoverDown",severity="critical"}', value: 1}
          - {labels: '{alertname="LayoverStoreFailing",severity="critical"}', value: 1}
          - {labels: '{alertname="LayoverRefusingMessages",severity="critical"}', value: 1}
          - {labels: '{alertname="LayoverDroppingMessages",severity="critical"}', value: 1}
          - {labels: '{alertname="LayoverFullWithinADay",severity="warning"}', value: 1}
          - {labels: '{alertname="LayoverBacklogOld",severity="warning"}', value: 1}
          - {labels: '{alertname="LayoverProblem",severity="critical"}', value: 1}
          - {labels: '{alertname="LayoverSiteSilent",severity="warning"}', value: 1}
          - {labels: '{alertname="LayoverSiteProblem",severity="critical"}', value: 1}

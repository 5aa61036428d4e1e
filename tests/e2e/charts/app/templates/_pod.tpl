{{- define "app.containers" -}}
containers: [{name: main, image: registry.invalid/app:1}]
{{- end }}

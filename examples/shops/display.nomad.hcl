# A display on every machine. Each finds the till of its own shop, with or without the servers.
job "display" {
  type = "system"

  constraint {
    attribute = "${node.site}"
    operator  = "is_set"
  }

  group "display" {
    task "show" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while :; do echo $MOORAGE_SITE pays at $(cat local/till); sleep 2; done"]
      }

      template {
        destination = "local/till"
        change_mode = "noop"
        data        = "{{ range nomadService \"till\" }}{{ .Address }}:{{ .Port }} {{ end }}"
      }

      resources {
        cpu    = 20
        memory = 16
      }
    }
  }
}

"""Job files for tests, from the few lines that each test is about. A semicolon stands for a new line."""

from typing import Any

import orjson

from fsm.records.job import Job
from jobspec.admit import admit
from jobspec.parse import parse_job

RAW_EXEC = 'driver = "raw_exec"; config { command = "/bin/true" }'

# Most of the language and of what moorage runs, in one job.
RICH_JOB = b"""
variable "ports" {
  type    = map(number)
  default = { http = 8080, admin = 9090 }
  validation {
    condition     = length(var.ports) > 0
    error_message = "Name a port."
  }
}
locals {
  tags = [for name, port in var.ports : "${name}:${port}" if port > 0]
}
job "shop" {
  datacenters = ["dc1", "edge-*"]
  meta        = { "owner.team" = upper("caf\xc3\xa9") }
  constraint {
    attribute = "${attr.kernel.version}"
    version   = ">= 4.0, < 9"
  }
  spread {
    attribute = node.datacenter
    target "dc1" { percent = 70 }
  }
  update { canary = 1 }
  group "web" {
    count = "3" # A quoted number.
    disconnect { lost_after = "1h30m" }
    volume "data" {
      type   = "host"
      source = "data"
    }
    network {
      dynamic "port" {
        for_each = var.ports
        labels   = [port.key]
        content { to = port.value }
      }
    }
    service {
      name     = "shop"
      provider = "nomad"
      port     = "http"
      tags     = local.tags
      check {
        type     = "http"
        path     = "/health"
        interval = "5s"
        timeout  = "2s"
        header { Accept = ["text/plain"] }
      }
    }
    task "app" {
      driver = "docker"
      config {
        image  = format("shop:%d.%d", 1, 6 / 3)
        ports  = keys(var.ports)
        labels = { tier = "front" }
        mount {
          type   = "tmpfs"
          target = "/tmp"
        }
      }
      volume_mount {
        volume      = "data"
        destination = "/data"
      }
      artifact { source = "https://example.com/site.tgz" }
      template {
        destination = "local/env"
        env         = true
        data        = <<-EOF
          %{ for tag in local.tags ~}
          TAG=${tag}
          %{ endfor ~}
          {{ with nomadVar "nomad/jobs/shop" }}KEY={{ .key }}{{ end }}
        EOF
      }
    }
  }
}
"""


def hcl(lines: str) -> bytes:
    return lines.replace(";", "\n").replace("{ ", "{\n").replace(" }", "\n}").encode() + b"\n"


def job_file(job: str = "", group: str = "", task: str = "", driver: str = RAW_EXEC) -> bytes:
    return hcl(f'job "j" {{ {job}; group "g" {{ {group}; task "t" {{ {driver}; {task} }} }} }}')


def admitted(**parts: str) -> tuple[Job, list[str]]:
    return admit(parse_job(job_file(**parts), "j.hcl"))


def expression_file(expression: str) -> bytes:
    variables = 'variables { n = 5 }\nvariable "none" {\ntype = list(string)\ndefault = []\n}\n'
    return f'{variables}job "j" {{\ntype = jsonencode({expression})\n}}\n'.encode()


def value_of(expression: str, **options: Any) -> Any:
    return orjson.loads(parse_job(expression_file(expression), "j.hcl", **options)["Type"])

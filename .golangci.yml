version: "2"

run:
  build-tags: [image, clients]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - gosec
    - intrange
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        engine:
          files: ["**/scheduler/**", "!$test"]
          deny:
            - pkg: github.com/pgdue/pgdue/handlers
              desc: handlers depends on scheduler, never the reverse
    gosec:
      excludes:
        - G104 # errcheck covers unhandled errors
        - G115 # flags every integer conversion
        - G204 # the programs started are Postgres and this project's own
        - G304 # file names come from the operator
        - G404 # math/rand serves jitter and seeded tests
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests hold made-up passwords, and call servers that they started.
      - path: _test\.go
        linters: [gosec]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/pgdue/pgdue]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

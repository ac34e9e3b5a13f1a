package deploy_test

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/pgdue/pgdue/internal/pgtest"
)

func TestDaemonAnswersTheManifestsProbes(t *testing.T) {
	t.Parallel()
	type probe struct{ HTTPGet struct{ Path string } }
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct {
						Args                          []string
						Env                           []struct{ Name, Value string }
						LivenessProbe, ReadinessProbe probe
					}
				}
			}
		}
	}
	load(t, "kubernetes/pgdue.yaml", &deployment)
	container := deployment.Spec.Template.Spec.Containers[0]

	address := freeAddress(t)
	env := []string{"DATABASE_URL=" + pgtest.Empty(t).URL, "PGDUE_LISTEN=" + address}
	for _, variable := range container.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	daemon := pgtest.Start(t, env, container.Args...)
	for _, p := range []probe{container.LivenessProbe, container.ReadinessProbe} {
		pgtest.Eventually(t, "the probe "+p.HTTPGet.Path, func() bool {
			response, err := http.Get("http://" + address + p.HTTPGet.Path)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}
	daemon.Signal(syscall.SIGTERM)
	daemon.WantExit(0)
}

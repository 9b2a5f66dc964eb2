package cacheguard.spring;

class ClusterTest extends Behaviour {
  ClusterTest() {
    super(true);
  }
}

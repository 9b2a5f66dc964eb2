package cacheguard.spring;

class StandaloneTest extends Behaviour {
  StandaloneTest() {
    super(false);
  }
}

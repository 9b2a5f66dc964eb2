package cacheguard.spring;

class StandaloneTest extends SettingsBehaviour {
  StandaloneTest() {
    super(false);
  }
}

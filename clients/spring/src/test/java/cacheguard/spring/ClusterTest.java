package cacheguard.spring;

class ClusterTest extends SettingsBehaviour {
  ClusterTest() {
    super(true);
  }
}

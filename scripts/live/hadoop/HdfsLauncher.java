import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * Two NameNodes and a DataNode, set up by the site files on the class path. It obeys each order
 * that appears in the file `order`, and then removes that.
 */
public final class HdfsLauncher {
    private HdfsLauncher() {}

    public static void main(String[] ports) throws Exception {
        Configuration settings = new HdfsConfiguration();
        UserGroupInformation.setConfiguration(settings);
        MiniDFSNNTopology.NSConf service = new MiniDFSNNTopology.NSConf("lake");
        for (int nth = 0; nth < ports.length; nth++) {
            service.addNN(new MiniDFSNNTopology.NNConf("nn" + nth).setIpcPort(Integer.parseInt(ports[nth])));
        }
        MiniDFSCluster cluster = new MiniDFSCluster.Builder(settings, Path.of("data").toAbsolutePath().toFile())
                .nnTopology(new MiniDFSNNTopology().addNameservice(service))
                .build();
        cluster.transitionToActive(0);
        cluster.waitActive(0);
        cluster.getNameNodeRpc(0).setPermission("/", FsPermission.createImmutable((short) 0777));
        Path order = Path.of("order");
        Files.createFile(Path.of("ready"));
        for (; ; Thread.sleep(50)) {
            if (Files.exists(order)) {
                obey(cluster, Files.readString(order).split(" "));
                Files.delete(order);
            }
        }
    }

    private static void obey(MiniDFSCluster cluster, String[] order) throws Exception {
        int node = Integer.parseInt(order[1]);
        switch (order[0]) {
            case "stop" -> cluster.shutdownNameNode(node);
            case "start" -> cluster.restartNameNode(node, false);
            case "activate" -> cluster.transitionToActive(node);
            default -> throw new IllegalArgumentException(order[0]);
        }
    }
}

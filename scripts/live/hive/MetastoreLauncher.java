import java.lang.reflect.Method;
import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.TSetIpAddressProcessor;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** The metastore of Hive 2 or 3, with its lock tables. Their own main listens on every interface. */
public final class MetastoreLauncher {
    private MetastoreLauncher() {}

    public static void main(String[] port) throws Exception {
        HiveConf settings = new HiveConf();
        for (Method method : TxnDbUtil.class.getMethods()) {
            if (method.getName().equals("prepDb") && !new java.io.File("prepared").exists()) {
                method.invoke(null, method.getParameterCount() == 0 ? new Object[0] : new Object[] {settings});
                new java.io.File("prepared").createNewFile();
            }
        }
        IHMSHandler handler =
                RetryingHMSHandler.getProxy(settings, new HiveMetaStore.HMSHandler("test", settings, false), false);
        TServerSocket socket = new TServerSocket(new InetSocketAddress("127.0.0.1", Integer.parseInt(port[0])));
        new TThreadPoolServer(new TThreadPoolServer.Args(socket).processor(new TSetIpAddressProcessor<>(handler))).serve();
    }
}
